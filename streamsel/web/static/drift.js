// Drift cards: the rising terms and the selected history entry.

const CHANGE_TITLES = { rose: "Rose", fell: "Fell", changed_class: "Changed class" };

/** Render each term's document frequency before and after the change. */
function renderEvidenceTable(evidence) {
  const getShare = (frequency, total) => (total ? frequency / total : 0);
  const getPeriods = (item) => [
    [item.before, item.documents_before],
    [item.after, item.documents_after],
  ];
  const rows = evidence.map((item) => {
    // Terms that were counted on the same documents share a scale.
    const comparable = evidence.filter((other) => other.documents_after === item.documents_after);
    const largest = Math.max(
      ...comparable.flatMap(getPeriods).map((period) => getShare(...period)),
    );
    const renderCell = ([frequency, total], after) => [
      createElement(
        "span.count",
        createElement("b", formatCount(frequency)),
        ` of ${formatCount(total)}`,
      ),
      renderBar(getShare(frequency, total) / largest, after ? "span.bar.after" : "span.bar.before"),
    ];
    const note = item.label !== null && createElement("small", "in ", renderValue(item.label));
    return [
      createElement("div.subject", renderTermButton(item.term), note),
      ...getPeriods(item).map(renderCell),
    ];
  });
  return renderTable("table.evidence", ["Term", "Documents before", "Documents after"], rows);
}

function renderRisingTable({ rising }) {
  return rising.length ? renderEvidenceTable(rising) : renderPlaceholder("No term is rising.");
}

function renderChangesCard({ history }, entry) {
  if (!entry) return [];
  const index = history.indexOf(entry);
  const steps = renderStepper(
    "moment",
    history.map((each) => each.document),
    index,
    "vocabulary",
  );
  const subtitle = [
    `Version ${formatCount(entry.version)}, at document ${formatCount(entry.document)}`,
  ];
  if (entry.time !== null) subtitle.push(` · ${formatDateTime(entry.time)}`);
  const heading = createElement(
    "div.heading",
    createElement("h2", "What entered and left"),
    createElement("p", subtitle),
    steps,
  );
  if (entry.overlap === null)
    return [heading, renderPlaceholder("This is the first vocabulary on record.")];

  const renderRow = (name, content) => [createElement("dt", name), createElement("dd", content)];
  const renderTermRow = (name, terms, total) => {
    const list = renderTermList(terms);
    if (total > terms.length)
      list.append(createElement("li.muted", `+${formatCount(total - terms.length)} more`));
    return renderRow(name, list.children.length ? list : createElement("span.muted", "None"));
  };
  const shares = entry.class_shares
    .slice(0, 6)
    .map(([label, share]) =>
      createElement(
        "li",
        renderClassButton(label),
        createElement("span.muted", ` ${formatPercent(share)}`),
      ),
    );
  const rows = [
    entry.new_classes.length &&
      renderRow(
        "New classes",
        createElement(
          "ul.labels",
          entry.new_classes.map((label) => createElement("li", renderClassButton(label))),
        ),
      ),
    renderTermRow(createElement("b.entered", "Entered"), entry.entered, entry.n_entered),
    renderTermRow(createElement("b", "Left"), entry.left, entry.n_left),
    ...Object.entries(CHANGE_TITLES).map(
      ([key, name]) => entry[key].length && renderTermRow(name, entry[key]),
    ),
    shares.length && renderRow("Recent labels", createElement("ul.labels", shares)),
  ];
  return [heading, createElement("dl.change-list", rows.flat())];
}
