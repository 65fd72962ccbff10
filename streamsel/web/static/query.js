// A report has no server to parse a search. The character map and the token pattern come from
// Python. Masks and custom split functions are not applied.

function normalizeText(text, characterMap) {
  const characters = [...text].map((each) => characterMap[each.codePointAt(0)] ?? each);
  return characters
    .join("")
    .replace(/(?<=i)\u0307|\u200d(?!\p{ExtPict})|(?<![\p{ExtPict}\p{EMod}])\u200d/gv, "")
    .replaceAll("\u0e4d\u0e32", "\u0e33")
    .replaceAll("\u0ecd\u0eb2", "\u0eb3")
    .normalize("NFC");
}

/** Return the n-grams of `items`, or all items as one if there are fewer than `size`. */
const formNgrams = (items, size) =>
  items
    .slice(0, Math.max(items.length - size + 1, 1))
    .map((_, start) => items.slice(start, start + size));

const isAdjacent = (first, second) =>
  first.index + first[0].length === second.index &&
  !(first.groups.placeholder || second.groups.placeholder);

function joinTokens(tokens) {
  const needsSpace = (index) => index > 0 && !isAdjacent(tokens[index - 1], tokens[index]);
  return tokens.map(([text], index) => (needsSpace(index) ? ` ${text}` : text)).join("");
}

function tokenizeQuery(text, { token_pattern: pattern, ngrams }) {
  const tokens = [...text.matchAll(new RegExp(pattern, "gu"))];
  // Without n-grams, a run of unspaced characters still gives its pairs.
  const runs = [];
  for (const token of tokens) {
    const previous = runs.at(-1)?.at(-1);
    const isContinuation =
      previous?.groups.unspaced && token.groups.unspaced && isAdjacent(previous, token);
    if (isContinuation) runs.at(-1).push(token);
    else runs.push([token]);
  }
  const terms = ngrams > 1 ? formNgrams(tokens, ngrams) : runs.flatMap((run) => formNgrams(run, 2));
  return [...new Set(terms.map(joinTokens))];
}

/** Return the term that `query` spells, or else the terms that it is tokenized into. */
function resolveQuery(query, rules, hasTerm) {
  const words = query.trim().split(/\s+/);
  const normalized = normalizeText(words.join(" "), rules.character_map);
  const literal = [words.join(" "), normalized, words, Number(query)].find(hasTerm);
  if (literal !== undefined) return [literal];
  const terms = tokenizeQuery(normalized, rules).slice(0, rules.max_terms);
  return terms.length ? terms : [query];
}
