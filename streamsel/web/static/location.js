// The selection is stored in the URL fragment, as in "#alarm=3&search=covid-19".

const getParameters = () => new URLSearchParams(location.hash.slice(1));

/** Return a fragment parameter as an integer, or null if it is absent or malformed. */
function getIntegerParameter(name) {
  const value = getParameters().get(name);
  return /^\d+$/.test(value) ? Number(value) : null;
}

/** Set fragment parameters, and delete those that are null. This fires no hashchange event. */
function setParameters(changes, { replace = false } = {}) {
  const parameters = getParameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, value);
  }
  if (String(parameters) === String(getParameters())) return;
  window.history[replace ? "replaceState" : "pushState"](null, "", `#${parameters}`);
}
