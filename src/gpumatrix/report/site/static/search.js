"use strict";

const LONGEST_QUERY = 200_000;
const MOST_FINDINGS = 5;
// What a text names that tells one finding from another of its kind: libraries, symbols, wheels and versions.
const NAMES = /lib[\w+-]+\.so(?:\.\d+)*|[\w-]+\.dll|(?<=symbol:? )\w{6,}|nvidia-[a-z\d-]+|\d+\.\d+\.\d+/g;

// As pasted, a text may be wrapped, coloured, or quoted by an editor.
function plain(text) {
  const uncoloured = text.replace(/\u001b\[[\d;]*m/g, "");
  return uncoloured.toLowerCase().replace(/[‘’]/g, "'").replace(/\s+/g, " ").trim();
}

// The same error on another machine has other paths and numbers.
function general(text) {
  return plain(text).replace(/[^ ]{0,300}[/\\]/g, "").replace(/\d+/g, "0");
}

function hasInOrder(text, parts) {
  for (let start = text.indexOf(parts[0]); start >= 0; start = text.indexOf(parts[0], start + 1)) {
    const near = text.slice(start + parts[0].length, start + 400);
    if (parts.slice(1).every((part) => near.includes(part))) return true;
  }
  return false;
}

function hasSign(text, { parts }) {
  return hasInOrder(text, parts) || (text.length > 12 && parts.some((part) => part.includes(text)));
}

async function searchData() {
  const data = await loadData("search");
  data.signs ??= data.messages.map(([code, parts, advice, isVague]) => ({ code, advice, isVague, parts: parts.map(plain), text: parts.join(" … ") }));
  data.entries ??= data.texts.map(([code, message, detail, printed, numbers]) => ({
    code,
    message,
    numbers,
    text: plain([code, message, detail].join("\n")),
    printed: printed.split("\n").filter((line) => line.split(" ").length > 3).map((line) => [general(line), line]),
  }));
  return data;
}

// The causes, likeliest first. Each has the words that led to it, and the findings that show it.
async function causesOf(query) {
  const data = await searchData();
  const pasted = query.slice(-LONGEST_QUERY);
  const [text, generalText] = [plain(pasted), general(pasted)];
  const causes = new Map();
  const add = (code, weight, because, advice) => {
    if (weight > (causes.get(code)?.weight ?? 0)) causes.set(code, { code, weight, because, advice, meaning: data.meanings[code] });
  };
  for (const sign of data.signs.filter((one) => one.code !== data.noFault && hasSign(text, one))) {
    // A longer message is the more particular, and one with advice of its own more so than its code's.
    const weight = (sign.isVague ? 1 : sign.advice ? 3 : 2) + sign.text.length / 1000;
    add(sign.code, weight, sign.text, sign.advice);
  }
  for (const entry of data.entries) {
    for (const [line, asPrinted] of entry.printed) if (generalText.includes(line)) add(entry.code, 2, asPrinted);
  }
  const names = [...new Set(text.match(NAMES))].slice(0, 50);
  const holding = data.entries.filter((entry) => entry.text.includes(text));
  // A finding is about what its message names, and only touches on what its evidence lists. The commonest comes first.
  const about = {};
  for (const { code, message, numbers } of causes.size ? [] : holding) {
    about[code] = (about[code] ?? 0) + (plain(message).includes(text) ? numbers.length : 0);
    add(code, 1 + about[code], pasted.trim());
  }
  const held = new Set(holding);
  const likeness = (entry) => 100 * held.has(entry) + names.reduce((sum, name) => sum + (entry.text.includes(name) ? (/^\d/.test(name) ? 1 : 10) : 0), 0);
  for (const cause of causes.values()) {
    const alike = data.entries.filter((entry) => entry.code === cause.code).map((entry) => [likeness(entry), entry]);
    const best = Math.max(0, ...alike.map(([score]) => score));
    // Those that name the same library or symbol, if any do.
    cause.isSame = best >= 10;
    cause.entries = alike.filter(([score]) => score >= (cause.isSame ? 10 : 0)).sort(([one], [other]) => other - one).map(([, entry]) => entry);
  }
  return [...causes.values()].sort((one, other) => other.weight - one.weight || other.entries.length - one.entries.length);
}

// Why some of a text's lines are no cause, though they look like errors.
async function harmlessIn(query) {
  const [data, text] = [await searchData(), plain(query.slice(-LONGEST_QUERY))];
  const signs = data.signs.filter((sign) => sign.code === data.noFault && hasSign(text, sign));
  return signs.filter((sign) => sign === signs.find(({ advice }) => advice === sign.advice));
}

function causeItem({ code, meaning, because, advice, entries, isSame }) {
  const findings = entries.slice(0, MOST_FINDINGS).map(({ message, numbers }) => {
    const more = numbers.length > 1 ? ` and ${numbers.length - 1} more` : "";
    const name = cells[numbers[0]].name;
    return element("li", {}, message, " ", element("a", { href: addressOf({ cell: name }) }, name + more));
  });
  const some = entries.length > MOST_FINDINGS ? ` (${MOST_FINDINGS} of ${entries.length} findings)` : "";
  const byMachine = index.machineCodes.includes(code);
  const shown = `${isSame ? "Cells that show it" : "Cells with this kind of fault"}${some}`;
  return element(
    "li",
    { class: "finding", "data-code": code },
    element("p", {}, element("b", {}, meaning ? element("a", { href: `findings/${code}.html` }, code) : code), meaning && `: ${meaning}`),
    advice && element("p", {}, advice),
    element("p", { class: "hint" }, "Your text has ", element("q", {}, because.slice(0, 200)), ". ", byMachine ? "Choose your GPU and driver above: the grid marks the cells that would show it with ⊘." : !entries.length && "No cell here shows it."),
    // Cells that name another library or symbol may have nothing to do with the visitor's packages.
    findings.length && element("details", { open: isSame && "" }, element("summary", {}, shown), element("ul", {}, findings)),
  );
}

function showCauses(section, causes, harmless) {
  section.replaceChildren(
    element("h3", {}, causes.length > 1 ? "Causes, likeliest first" : causes.length ? "The likely cause" : "Nothing matches"),
    causes.length ? element("ol", {}, causes.map(causeItem)) : element("p", {}, "No known cause prints that."),
    ...harmless.map(({ text, advice }) => element("p", {}, element("q", {}, text), ` is no fault. ${advice}`)),
    element("p", {}, "To start afresh, choose your GPU above. To mend the environment that you have, ", element("code", {}, "gpumatrix doctor"), " examines it and prints the fix."),
  );
}
