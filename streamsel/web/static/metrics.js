// Cards for a service's classifier and label join.

const JOIN_COUNT_TITLES = {
  pending_documents: "Documents waiting",
  pending_labels: "Labels waiting",
  joined: "Joined",
  corrected: "Corrected",
  retracted: "Retracted",
  expired: "Expired",
  unmatched: "Unmatched labels",
};
const UNIT_SECONDS = { day: 86_400, hour: 3600, minute: 60 };

const formatRate = createNumberFormatter({ style: "percent", minimumFractionDigits: 1 });
const formatOptional = (format, value) => (value === null ? "–" : format(value));

function formatDuration(seconds) {
  const units = Object.entries(UNIT_SECONDS);
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  const options = { style: "unit", unit, unitDisplay: "long", maximumSignificantDigits: 2 };
  return createNumberFormatter(options)(seconds / size);
}

function renderClassifierSummary({ version, documents, accuracy, macro_f1, log_loss }) {
  const sample = formatQuantity(documents, "labelled document");
  const subtitle =
    `Version ${formatCount(version)}, over the last ${sample}, ` +
    "each predicted before it was learned";
  if (!documents) return renderHeading("Classifier", "No labelled document has been predicted yet");
  const statistics = {
    Accuracy: formatOptional(formatRate, accuracy),
    "Macro-F1": formatOptional(formatRate, macro_f1),
    "Log loss": formatOptional(formatScore, log_loss),
  };
  return [renderHeading("Classifier", subtitle), renderStatistics("dl.statistics", statistics)];
}

function renderClassMetrics({ classes }) {
  const rows = classes
    .toSorted((a, b) => b.support - a.support)
    .map(({ label, precision, recall, support }) => [
      renderValue(label),
      formatOptional(formatRate, precision),
      formatOptional(formatRate, recall),
      formatCount(support),
    ]);
  return (
    rows.length && renderTable("table.cells", ["Class", "Precision", "Recall", "Documents"], rows)
  );
}

function renderJoinCard(join) {
  const counts = Object.entries(JOIN_COUNT_TITLES).map(([key, title]) => [
    title,
    formatCount(join[key]),
  ]);
  const statistics = {
    ...Object.fromEntries(counts),
    "Mean label delay": formatOptional(formatDuration, join.mean_delay_seconds),
  };
  return [
    renderHeading("Label join", "Labels matched to their documents by id"),
    renderStatistics("dl.statistics", statistics),
  ];
}

function drawMetrics({ classifier, join }) {
  getElement("classifier-card").hidden = !classifier;
  getElement("join-card").hidden = !join;
  getElement("class-metrics").hidden = !classifier?.classes.length;
  updateChildren(getElement("classifier"), classifier && renderClassifierSummary(classifier));
  updateChildren(getElement("class-metrics"), classifier && renderClassMetrics(classifier));
  updateChildren(getElement("join-card"), join && renderJoinCard(join));
}
