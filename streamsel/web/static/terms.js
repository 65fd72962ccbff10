// Cards for the current counts: the three rankings and the top terms of each class.

const INITIAL_CLASS_LIMIT = 16;
const SCORE_NAMES = { chi2: "Chi-square", ece: "Expected cross entropy", ig: "Information gain" };

function renderNoRanking({ documents, min_df: minDf }) {
  const minimum = minDf === "distinct" ? "5 distinct" : minDf;
  if (documents)
    return renderPlaceholder(`A ranking needs two classes, and terms in ${minimum} documents.`);
  return renderPlaceholder("No document has had a label yet. Alarms and rising terms need none.");
}

function renderRankingTables(counts) {
  const tables = Object.entries(counts.rankings).map(([score, ranking]) => {
    const rows = ranking.map((row, index) => [
      String(index + 1),
      createElement(
        "div.subject",
        renderTermButton(row.term),
        row.label !== null && createElement("small", renderValue(row.label)),
      ),
      [
        createElement("span.count", formatScore(row.score)),
        renderBar(row.score / ranking[0].score),
      ],
    ]);
    return renderTable("table.ranking", ["#", SCORE_NAMES[score], score], rows);
  });
  const hasTerms = Object.values(counts.rankings).some((ranking) => ranking.length);
  return hasTerms ? tables : renderNoRanking(counts);
}

function renderClassCard({ label, share, terms }, largest, selectedName) {
  const isSelected = formatValue(label) === selectedName;
  return createElement(
    isSelected ? "article.selected" : "article",
    createElement(
      "div.heading",
      createElement("h3", renderClassButton(label)),
      createElement("p", formatPercent(share)),
    ),
    renderBar(share / largest.share),
    terms.length ? renderTermList(terms) : renderPlaceholder("No term points to it yet."),
  );
}

/** Draw the first `limit` classes that match the filter, and the class `selectedName`. */
function drawClasses({ classes }, limit, selectedName) {
  const filter = getElement("class-filter");
  const query = filter.value.trim().toLowerCase();
  const isSelected = ({ label }) => formatValue(label) === selectedName;
  const matches = classes.filter(({ label }) => formatValue(label).toLowerCase().includes(query));
  const displayed = matches.filter((each, index) => index < limit || isSelected(each));
  const isMissing = selectedName !== null && !classes.some(isSelected);
  updateChildren(
    getElement("classes"),
    displayed.map((each) => renderClassCard(each, classes[0], selectedName)),
    query && !matches.length && renderPlaceholder("No class has that name."),
    isMissing &&
      createElement("p.empty.selected", "There is no class ", renderValue(selectedName), "."),
  );
  filter.hidden = classes.length <= INITIAL_CLASS_LIMIT && !query;
  const remaining = matches.length - displayed.length;
  getElement("more-classes").hidden = !remaining;
  updateChildren(getElement("more-classes"), `Show more (${formatCount(remaining)} left)`);
}
