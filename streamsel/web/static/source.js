// Data sources: embedded JSON in a report, HTTP polling on the live page.

const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 30_000;

// `explainTerm` and `searchTerms` resolve to a list of [term, explanation].

function createReportSource({ explained, query_rules: rules, ...data }) {
  const explanations = new Map(
    explained.map(([term, explanation]) => [JSON.stringify(term), explanation]),
  );
  const missing =
    `This report explains ${formatQuantity(explanations.size, "term")}, ` +
    "and this is not one of them. " +
    (data.counts.min_df === "distinct" ? "It omits terms in fewer than 5 documents. " : "") +
    "The command “streamsel explain FILE TERM” explains any.";
  const hasTerm = (term) => explanations.has(JSON.stringify(term));
  const getPair = (term) => [term, explanations.get(JSON.stringify(term)) ?? { missing }];
  return {
    subscribe: (onData) => onData(data),
    explainTerm: async (term) => [getPair(term)],
    searchTerms: async (query) => resolveQuery(query, rules, hasTerm).map(getPair),
  };
}

function createLiveSource() {
  async function fetchJson(route, query) {
    const url = `dashboard/${route}?${new URLSearchParams(query)}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    const body = await response.json();
    if (!response.ok) throw new Error(response.statusText, { cause: body.error });
    return body;
  }
  const fetchExplanations = (route, query, term) =>
    fetchJson(route, query).catch((error) => [
      [term, { missing: error.cause ?? "The server does not answer." }],
    ]);
  return {
    async subscribe(onData) {
      // The response omits the content if its digest equals the `digest` parameter.
      let data = { digest: "" };
      for (;;) {
        if (!document.hidden) {
          const update = await fetchJson("data", { digest: data.digest }).catch(() => null);
          data = { ...data, ...(update ?? { status: { state: "disconnected" } }) };
          onData(data);
        }
        await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      }
    },
    explainTerm: (term) => fetchExplanations("explain", { term: JSON.stringify(term) }, term),
    searchTerms: (query) => fetchExplanations("search", { query }, query),
  };
}

const embeddedData = JSON.parse(getElement("data").textContent);
const source = embeddedData ? createReportSource(embeddedData) : createLiveSource();
