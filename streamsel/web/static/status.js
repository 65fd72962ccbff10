// The status line, and the panel that lists failing parts and rejected records.

const STATE_TITLES = {
  live: "Live",
  standby: "Standby",
  rejecting: "Rejecting records",
  failing: "Failing",
  disconnected: "No connection",
};

function renderStatusLine({ status, counts, drift }) {
  const parts = [status.summary];
  if (counts) {
    const { vocabulary, classes, terms } = counts;
    // With a join, the monitor sees a document twice: when it arrives, and with its label.
    const totals = status.join ? null : drift;
    const unlabelled = totals && totals.documents - totals.labelled;
    parts.push(
      formatQuantity((totals ?? counts).documents, status.join ? "labelled document" : "document"),
      unlabelled && `${formatCount(unlabelled)} unlabelled`,
      classes.length && formatQuantity(classes.length, "class", "classes"),
      vocabulary && `${formatCount(vocabulary.size)} of ${formatQuantity(terms, "term")} selected`,
      vocabulary && `version ${formatCount(vocabulary.version)}`,
    );
  }
  const indicator = status.state && createElement(`b.${status.state}`, STATE_TITLES[status.state]);
  return [indicator, ...parts.filter(Boolean).map((part) => createElement("span", part))];
}

function renderProblems({ state, problems = [] }) {
  if (state === "disconnected") {
    return createElement("p", "The server does not answer. The data below may be out of date.");
  }
  return problems.map(([part, message]) =>
    createElement("p", createElement("b.failing", `${part} is failing: `), message),
  );
}

function renderRejects({ state, reject_counts: counts = [], recent_reject_share: share }) {
  if (!counts.length) return [];
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  const causes = counts.map(([cause, count]) => `${cause} ${formatCount(count)}`).join(", ");
  const isRejecting = state === "rejecting";
  return createElement(
    "p",
    isRejecting &&
      createElement("b.rejecting", `${formatPercent(share)} of recent records were rejected. `),
    createElement("b", `${formatQuantity(total, "record")} rejected in total: `),
    causes,
  );
}

function drawStatus(data) {
  updateChildren(getElement("status"), renderStatusLine(data));
  updateChildren(getElement("problems"), renderProblems(data.status));
  updateChildren(getElement("rejects"), renderRejects(data.status));
  getElement("health").className = data.status.state ?? "";
}
