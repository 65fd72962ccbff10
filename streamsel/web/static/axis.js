// The x axis of the charts. Event times are known only at history entries and alarms, and need not
// be monotonic or evenly spaced. A tick is therefore moved to such a document, never interpolated.

const MIN_DATED_TICK_SPACING_PX = 88;
const TICK_LINE_HEIGHT_PX = 17;

/** Return a map from document index to event time. */
function getKnownTimes({ history, alarms }) {
  const pairs = [
    ...alarms.map((alarm) => [alarm.since, alarm.since_time]),
    ...[...alarms, ...history].map((item) => [item.document, item.time]),
  ];
  return new Map(pairs.filter(([, time]) => time !== null));
}

/** Return document indices about `step` apart, preferring those that have a time. */
function selectTicks(times, maximum, step, minimumGap) {
  const ticks = [];
  for (let target = 0; target <= maximum + step / 2; target += step) {
    const lowest = (ticks.at(-1) ?? -Infinity) + minimumGap;
    const getDistance = (index) => Math.abs(index - target);
    const [nearest] = [...times.keys()]
      .filter((index) => index >= lowest && getDistance(index) <= step / 2)
      .sort((a, b) => getDistance(a) - getDistance(b));
    const tick = nearest ?? target;
    if (tick >= lowest && tick <= maximum) ticks.push(tick);
  }
  return ticks;
}

/** Label each tick with its date, and with the time of day if a date occurs twice. */
function formatTicks(times, ticks) {
  const dates = ticks.filter((tick) => times.has(tick)).map((tick) => formatDate(times.get(tick)));
  const formatters = new Set(dates).size < dates.length ? [formatDate, formatTime] : [formatDate];
  return ticks.map((tick) => {
    const lines = times.has(tick) ? formatters.map((format) => format(times.get(tick))) : [];
    return [formatCount(tick), ...lines].join("\n");
  });
}

/** Return the uPlot options of the x axis. */
function getDocumentAxis(times) {
  if (!times.size) return { size: 26, space: 60, values: (_, ticks) => ticks.map(formatCompact) };
  const countLines = (labels) => Math.max(1, ...labels.map((label) => label.split("\n").length));
  return {
    space: MIN_DATED_TICK_SPACING_PX,
    splits: (_plot, _axis, _minimum, maximum, step, stepPixels) =>
      selectTicks(times, maximum, step, (step * MIN_DATED_TICK_SPACING_PX) / stepPixels),
    values: (_, ticks) => formatTicks(times, ticks),
    size: (_, labels) => 9 + TICK_LINE_HEIGHT_PX * countLines(labels ?? []),
  };
}
