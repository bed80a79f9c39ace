"use strict";

// A pasted line holds much that no finding does, so it is tried whole and then by its most telling parts.
async function findingsFor(query) {
  const data = await loadData("search");
  data.entries ??= data.texts.map(([code, message, detail, numbers]) => ({
    code,
    message,
    numbers,
    text: [code, message, detail].join("\n").toLowerCase(),
  }));
  const line = query.toLowerCase().replace(/\s+/g, " ").trim();
  const containing = (parts) => data.entries.filter((entry) => parts.some((part) => entry.text.includes(part)));
  const codes = Object.keys(data.symptoms).filter((code) =>
    data.symptoms[code].some((symptom) => line.includes(symptom.toLowerCase()) || (line.length > 9 && symptom.toLowerCase().includes(line))),
  );
  const attempts = [
    () => containing([line]),
    () => containing([...line.matchAll(/undefined symbol:? (\w+)/g)].map((match) => match[1])),
    () => containing(line.match(/lib[\w-]+\.so(?:\.\d+)*/g) ?? []),
    () => data.entries.filter((entry) => codes.includes(entry.code)),
    () => containing(line.match(/[a-z][\w-]*[_-][\w-]{4,}/g) ?? []),
  ];
  for (const attempt of attempts) {
    const found = attempt();
    if (found.length) return found;
  }
  return [];
}

function showFindings(section, found) {
  const MOST = 20;
  const items = found.slice(0, MOST).map(({ code, message, numbers }) => {
    const more = numbers.length > 1 ? ` and ${numbers.length - 1} more` : "";
    const name = cells[numbers[0]].name;
    return element("li", {}, element("b", {}, code), `: ${message}`, element("a", { href: addressOf({ cell: name }) }, name + more));
  });
  const heading = found.length > MOST ? `The first ${MOST} of ${found.length} findings` : "Findings";
  section.replaceChildren(element("h2", {}, found.length ? heading : "No finding shows that"), element("ul", {}, items));
}
