import { channel, publish } from "./api.js";
import { card, isLevel, typeNames } from "./card.js";
import { byId, download, element, recall, remember, say, showList } from "./dom.js";

const mostReceipts = 100;
const form = byId("report-form");
const fields = form.elements;
const storageKey = `receipts.${channel}`;

// Each is {notification, receipt}, newest first. The receipt is one line of a receipts file.
let reported = recall(storageKey, []);
// The report whose outcome is not known yet. Sending the same again reuses its id, and so cannot publish twice.
let unsettled = null;
let busy = false;

export const receiptOf = (n) => reported.find(({ notification }) => n.id && notification.id === n.id && notification.offset === n.offset)?.receipt;

function readAttributes() {
  const attributes = new Map();
  fields.attributes.value.split("\n").forEach((line, i) => {
    if (line.trim() === "") return;
    const name = line.slice(0, Math.max(0, line.indexOf("="))).trim();
    if (name === "" || attributes.has(name)) throw Object.assign(new Error(`Line ${i + 1} of the attributes needs the form name=text, and a name of its own.`), { kind: "invalid" });
    attributes.set(name, line.slice(line.indexOf("=") + 1).trim());
  });
  return Object.fromEntries(attributes);
}

async function report() {
  const type = fields.type.value;
  const value = isLevel(type) ? fields.level.valueAsNumber : fields.text.value;
  const notification = { service: fields.service.value, type, subtype: fields.subtype.value, value, attributes: readAttributes() };
  const content = JSON.stringify(notification);
  if (unsettled?.content !== content) unsettled = { content, id: crypto.randomUUID() };
  notification.id = unsettled.id;
  say("report-note", "Publishing…");
  const [{ offset, time, receipt }] = (await publish(notification)).results;
  unsettled = null;
  // Another tab may have stored receipts meanwhile.
  reported = [{ notification: { ...notification, offset, time, publisher: JSON.parse(receipt).publisher }, receipt }, ...recall(storageKey, reported)].slice(0, mostReceipts);
  const kept = remember(storageKey, reported);
  say("report-note", `Published at offset ${offset}, and certified by a quorum.${kept ? "" : " Download the receipt now: this browser cannot store it."}`);
  showReceipts();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (busy) return;
  busy = true;
  try {
    await report();
  } catch (error) {
    const uncertain = error.kind === undefined || error.kind === "unknown";
    say("report-note", uncertain ? `It is not known whether this was published. Sending it again is safe.\n${error.message}` : `Not published. ${error.message}`, true);
  } finally {
    busy = false;
    byId("report-note").scrollIntoView({ block: "nearest" });
  }
};

function showValueField() {
  const level = isLevel(fields.type.value);
  byId("level-field").hidden = fields.level.disabled = !level;
  byId("text-field").hidden = fields.text.disabled = level;
}

function showReceipts() {
  byId("receipts-heading").hidden = reported.length === 0;
  showList(byId("receipts"), reported, ({ notification }) => notification.id, ({ notification, receipt }) => card(notification, { receipt }));
}

fields.type.append(...[...typeNames].map(([value, name]) => element("option", { value }, name)));
fields.type.onchange = showValueField;
byId("all-receipts").onclick = () => download("receipts.jsonl", reported.map(({ receipt }) => `${receipt}\n`).reverse().join(""));
showValueField();
showReceipts();
