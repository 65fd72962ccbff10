// DOM construction and value formatting. Data is inserted as text nodes, never as markup.

const FOCUSABLE = "button, a, [tabindex]";

const getElement = (id) => document.getElementById(id);

/** Create an element from "tag.class.class". Falsy children are omitted. */
function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  node.append(...children.flat().filter(Boolean));
  return node;
}

/** Replace the children of `container` if they differ, and restore the keyboard focus. */
function updateChildren(container, ...children) {
  const next = container.cloneNode();
  next.append(...children.flat().filter(Boolean));
  if (next.isEqualNode(container)) return;
  const focused = container.contains(document.activeElement) && document.activeElement;
  const index = [...container.querySelectorAll(FOCUSABLE)].indexOf(focused);
  container.replaceChildren(...next.childNodes);
  if (!focused) return;
  const controls = [...container.querySelectorAll(FOCUSABLE)];
  const getDistance = (node) => Math.abs(controls.indexOf(node) - index);
  const [nearest] = controls
    .filter((node) => node.dataset.value === focused.dataset.value)
    .sort((a, b) => getDistance(a) - getDistance(b));
  (nearest ?? controls[index] ?? controls.at(-1))?.focus({ preventScroll: true });
}

/** Create a button that calls `ACTIONS[action](value)`. */
function createButton(selector, action, value, ...children) {
  const node = createElement(selector, ...children);
  Object.assign(node.dataset, { action, value: JSON.stringify(value) });
  return node;
}

/** Format a term or label. River represents an n-gram as a list. */
const formatValue = (value) =>
  Array.isArray(value) ? value.map(formatValue).join(" ") : String(value);
/** <bdi> prevents right-to-left text from reordering adjacent text. */
const renderValue = (value) => createElement("bdi", formatValue(value));
const renderValues = (values) => values.flatMap((value) => [", ", renderValue(value)]).slice(1);
const renderTermButton = (term) => createButton("button.term", "explain", term, renderValue(term));
const renderClassButton = (label) =>
  createButton("button.class-name", "class", formatValue(label), renderValue(label));
const renderTermList = (terms) =>
  createElement(
    "ul.terms",
    terms.map((term) => createElement("li", renderTermButton(term))),
  );
const renderPlaceholder = (text) => createElement("p.empty", text);

const renderHeading = (title, subtitle) =>
  createElement("div.heading", createElement("h2", title), createElement("p", subtitle));

/** Wrap content in a scroll container that the keyboard can scroll. */
const renderScrollRegion = (name, content) =>
  Object.assign(createElement("div.scrolling", content), {
    tabIndex: 0,
    role: "group",
    ariaLabel: name,
  });

function renderTable(selector, columns, rows) {
  const renderRow = (tag, cells) =>
    createElement(
      "tr",
      cells.map((cell) => createElement(tag, cell)),
    );
  const body = rows.map((cells) => renderRow("td", cells));
  return createElement(
    selector,
    createElement("thead", renderRow("th", columns)),
    createElement("tbody", body),
  );
}

/** Render an object's entries as a description list. */
function renderStatistics(selector, statistics) {
  const items = Object.entries(statistics).map(([name, value]) =>
    createElement("div", createElement("dt", name), createElement("dd", value)),
  );
  return createElement(selector, items);
}

function renderBar(share, selector = "span.bar") {
  const indicator = createElement("span");
  indicator.style.width = `${(100 * Math.max(share || 0, 0)).toFixed(1)}%`;
  return createElement(selector, indicator);
}

/** Previous and next controls. aria-disabled, unlike disabled, keeps the keyboard focus. */
function renderStepper(action, values, index, noun) {
  const renderStep = (offset, arrow, name) => {
    const node = createButton(
      "button.plain",
      action,
      values[index + offset] ?? values[index],
      arrow,
    );
    node.ariaLabel = node.title = `${name} ${noun}`;
    node.ariaDisabled = !(index + offset in values);
    return node;
  };
  const steps = [renderStep(-1, "←", "Previous"), renderStep(1, "→", "Next")];
  return createElement("div.stepper", steps);
}

const createNumberFormatter = (options) => new Intl.NumberFormat("en", options).format;
const formatCount = createNumberFormatter({ maximumFractionDigits: 0 });
const formatWeight = createNumberFormatter({ maximumFractionDigits: 1 });
const formatCompact = createNumberFormatter({ notation: "compact", maximumSignificantDigits: 4 });
const formatPercent = createNumberFormatter({ style: "percent", maximumSignificantDigits: 2 });
const formatQuantity = (n, singular, plural = `${singular}s`) =>
  `${formatCount(n)} ${n === 1 ? singular : plural}`;
const formatScore = (x) => (Math.abs(x) >= 1000 ? formatCount(x) : x ? x.toPrecision(3) : "0");

const createUtcFormatter = (options) => {
  const { format } = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options });
  return (seconds) => (Number.isNaN(+new Date(1000 * seconds)) ? "?" : format(1000 * seconds));
};
const formatDate = createUtcFormatter({ dateStyle: "medium" });
const formatTime = createUtcFormatter({ timeStyle: "short" });
const formatDateTime = (time) =>
  time === null ? "" : `${formatDate(time)}, ${formatTime(time)} UTC`;
