// The switches of half_life="auto". Their positions count labelled documents only.

const describeHorizon = (start) =>
  start ? `Documents from ${formatCount(start)} on` : "All documents";

function renderForgettingCard(changes) {
  const rows = changes
    .toReversed()
    .map((change) => [
      [formatCount(change.document), createElement("small.date", formatDateTime(change.time))],
      describeHorizon(change.new_start),
      `${formatCount(change.old_memory)} → ${formatCount(change.new_memory)}`,
    ]);
  const columns = ["At labelled document", "Counts in use", "Documents remembered"];
  return [
    renderHeading("Forgetting", "Each switch of half_life=auto. The long-run counts are kept"),
    renderScrollRegion("Switches, newest first", renderTable("table", columns, rows)),
  ];
}

/** Return timeline markers, or none if unlabelled documents make the positions incomparable. */
function renderHorizonMarkers({ documents, labelled }, changes) {
  if (documents !== labelled) return [];
  return changes.map((change) => {
    const marker = createElement("span.horizon-marker");
    marker.title = `Forgetting: switched to ${describeHorizon(change.new_start).toLowerCase()}`;
    return [marker, change.document];
  });
}

function drawForgetting({ horizon_changes: changes }) {
  const card = getElement("forgetting-card");
  card.hidden = !changes.length;
  updateChildren(card, changes.length && renderForgettingCard(changes));
}
