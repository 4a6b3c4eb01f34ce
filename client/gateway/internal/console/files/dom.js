// Everything reaches the page through these helpers, which make text nodes and never parse markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== false && child != null));
  return made;
}

// isolated keeps right-to-left controls in a publisher's text from reordering its neighbours.
export const isolated = (text) => element("bdi", {}, text);

export function say(id, text, bad = false) {
  const note = byId(id);
  if (note.textContent !== text) note.textContent = text;
  note.classList.toggle("bad", bad);
}

const keyOfNode = new WeakMap();

// showList makes a container hold one node per item. Nodes that stay are not moved, so they keep focus and stay open.
export function showList(container, items, keyOf, make, update = () => {}) {
  const wanted = new Set(items.map(keyOf));
  const kept = new Map();
  for (const node of [...container.children]) {
    if (wanted.has(keyOfNode.get(node))) kept.set(keyOfNode.get(node), node);
    else node.remove();
  }
  let next = container.firstElementChild;
  for (const item of items) {
    const node = kept.get(keyOf(item)) ?? make(item);
    keyOfNode.set(node, keyOf(item));
    if (node === next) next = next.nextElementSibling;
    else container.insertBefore(node, next);
    update(node, item);
  }
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 90) return `${whole} s`;
  if (whole < 5400) return `${Math.round(whole / 60)} min`;
  if (whole < 172800) return `${Math.round(whole / 3600)} h`;
  return `${Math.round(whole / 86400)} days`;
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/x-ndjson" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// A browser may forbid storage, or have none left. The console then works without remembering.
export function recall(key, otherwise, storage = "localStorage") {
  try {
    return JSON.parse(window[storage].getItem(`tocsin.v1.${key}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

export function remember(key, value, storage = "localStorage") {
  try {
    window[storage].setItem(`tocsin.v1.${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
