"use strict";

// Strings become text nodes, so nothing from a result is ever parsed as markup.
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter(Boolean));
  return made;
}

function mark(standing) {
  return element("span", { class: `mark ${standing.key}`, "aria-hidden": "true" }, standing.symbol);
}

function loadData(name) {
  return new Promise((resolve, reject) => {
    if (name in gpumatrixData) return resolve(gpumatrixData[name]);
    const src = `data/${name}.js?${gpumatrixEdition}`;
    const error = () => reject(new Error(`${src} could not be loaded.`));
    document.head.append(element("script", { src, error, load: () => resolve(gpumatrixData[name]) }));
  });
}

// The view lives in the address's fragment, which also works from a file.
function currentView() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

function addressOf(changes) {
  const entries = Object.entries({ ...currentView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}
