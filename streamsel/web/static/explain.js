// The dialog that explains a term, or the terms of a search.

const TABLE_LEGEND = "A and B have the term, and C and D lack it; A and C are in the class.";

function renderExplanation(explanation) {
  if (explanation.missing) return [renderPlaceholder(explanation.missing)];
  const outcome = explanation.selected
    ? createElement("b.entered", "Selected")
    : createElement("b", "Not selected");
  const reason = createElement("p.outcome", outcome, `: ${explanation.reason}.`);
  if (!explanation.classes) return [reason];

  const pValue =
    explanation.p_value < 0.001
      ? explanation.p_value.toExponential(1)
      : String(explanation.p_value);
  const statistics = {
    Rank: explanation.rank
      ? [
          formatCount(explanation.rank),
          createElement("small", ` of ${formatCount(explanation.eligible)}`),
        ]
      : "None",
    Documents: formatWeight(explanation.df),
    "p-value": explanation.p_value ? pValue : "< 1e-300",
  };
  const columns = ["Class", "A by chance", "A", "B", "C", "D"];
  const rows = explanation.classes.map(([label, ...cells]) => [
    renderValue(label),
    ...cells.map(formatWeight),
  ]);
  const scores = Object.entries(explanation.scores).map(([name, value]) => [
    name,
    formatScore(value),
  ]);
  return [
    reason,
    renderStatistics("dl.statistics", statistics),
    createElement("h3", "Its strongest classes"),
    renderScrollRegion("Contingency tables", renderTable("table.cells", columns, rows)),
    createElement("h3", "Scores"),
    renderStatistics("dl.scores", Object.fromEntries(scores)),
  ];
}

/** Name the settings in which the page can differ from the defaults of `streamsel explain`. */
function describeSettings({ half_life: halfLife, min_df: minDf }) {
  const settings = `These numbers use half_life=${halfLife ?? "none"} and min_df=${minDf}.`;
  const decay = halfLife && "Counts are weights, which can decay.";
  const command =
    embeddedData &&
    "“streamsel explain” has other defaults; pass it the same --half-life and --min-df.";
  return [settings, decay, command].filter(Boolean).join(" ");
}

/** Render the explanations of the terms that a request resolved to. */
function renderExplanations(explanations, title, counts) {
  const terms = explanations.map(([term]) => term);
  const isRewritten = terms.some((term) => formatValue(term) !== title);
  const hasTables = explanations.some(([, explanation]) => explanation.classes);
  return [
    isRewritten &&
      createElement("p.description", "The tokenizer reads this as: ", ...renderValues(terms)),
    ...explanations.flatMap(([term, explanation]) => [
      terms.length > 1 && createElement("h3.explained-term", renderValue(term)),
      ...renderExplanation(explanation),
    ]),
    hasTables && createElement("p.muted", TABLE_LEGEND),
    hasTables && createElement("p.muted", describeSettings(counts)),
  ];
}

/** Return the request in the URL, as a title and a function that fetches the response, or null. */
function getExplanationRequest() {
  const [query, json] = ["search", "term"].map((name) => getParameters().get(name));
  if (query) return { title: query, fetchResponse: () => source.searchTerms(query) };
  if (!json) return null;
  try {
    const term = JSON.parse(json);
    return { title: formatValue(term), fetchResponse: () => source.explainTerm(term) };
  } catch {
    return { title: json, fetchResponse: () => source.searchTerms(json) };
  }
}

let latestRequest;

/** Open the dialog for the `search` or `term` in the URL, or close it if there is neither. */
async function drawExplanation(counts) {
  const request = (latestRequest = getExplanationRequest());
  const dialog = getElement("explanation");
  if (!request) return dialog.close();
  updateChildren(getElement("explained-term"), renderValue(request.title));
  updateChildren(getElement("explained"), renderPlaceholder("Looking it up…"));
  if (!dialog.open) dialog.showModal();
  const response = await request.fetchResponse();
  if (request !== latestRequest) return;
  updateChildren(getElement("explained"), renderExplanations(response, request.title, counts));
}
