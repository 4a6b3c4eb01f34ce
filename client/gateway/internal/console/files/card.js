import { download, element, isolated } from "./dom.js";

export const typeNames = new Map([
  ["ThreatLevelChange", "Threat level"],
  ["TrustLevelChange", "Trust level"],
  ["SecurityPropertyChange", "Security property"],
  ["ContextChange", "Context"],
  ["ContractViolation", "Contract violation"],
  ["ServiceChange", "Service change"],
]);

export const typeName = (type) => typeNames.get(type) ?? type;
export const isLevel = (type) => type === "ThreatLevelChange" || type === "TrustLevelChange";
export const threatTone = (level) => (level >= 0.5 ? "high" : level > 0 ? "raised" : "good");

// Set by the feed, which narrows itself to a service that is tapped anywhere.
export const actions = { narrow() {} };

const hasLevel = (n) => isLevel(n.type) && typeof n.value === "number";
const valueText = (n) => n.value_json ?? (typeof n.value === "string" ? n.value : JSON.stringify(n.value));

// Attributes that say what a notification is about, from the reactor, Alertmanager and common use.
const gistAttributes = ["threat_id", "summary", "reason"];
const gist = (n) => gistAttributes.map((name) => n.attributes?.[name]).filter(Boolean).join(" · ");

function toneAndBadge(n) {
  if (n.type === "ServiceChange" && n.value === "stopped") return ["high", typeName(n.type)];
  if (!hasLevel(n)) return [n.type === "ContractViolation" ? "raised" : "", typeName(n.type)];
  if (n.type === "TrustLevelChange") return [n.value < 0.5 ? "raised" : "good", `Trust ${n.value}`];
  return [threatTone(n.value), n.value > 0 ? `Threat ${n.value}` : "Clear"];
}

function when(stamp) {
  const time = new Date(stamp);
  const today = time.toDateString() === new Date().toDateString();
  return element("time", { dateTime: stamp }, time.toLocaleString([], today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" }));
}

function details(n) {
  const rows = [
    ["Type", n.type],
    ["Value", valueText(n)],
    ["Offset", n.offset],
    ["Accepted", n.time],
    ["Occurred", n.occurred],
    ["Id", n.id],
    ["Sealed", n.sealed && "The content is encrypted for its recipients."],
    ["Transformed", n.transformed && "The policy altered what is shown."],
    ...Object.entries(n.attributes ?? {}),
  ].filter(([, value]) => value !== undefined);
  return element("dl", {}, ...rows.flatMap(([name, value]) => [element("dt", {}, isolated(name)), element("dd", {}, isolated(String(value)))]));
}

function levelBar(level) {
  const filled = element("span");
  filled.style.width = `${level * 100}%`;
  return element("div", { className: "bar" }, filled);
}

export function card(n, { bar = false, receipt } = {}) {
  const [tone, badge] = toneAndBadge(n);
  const more = element("details", {}, element("summary", {}, when(n.time), " · by ", isolated(n.publisher ?? "?"), n.replayed && " · replayed"));
  more.addEventListener("toggle", () => more.append(details(n)), { once: true });
  return element(
    "li",
    { className: `card ${tone}` },
    element("div", { className: "card-head" }, element("strong", {}, isolated(n.subtype || typeName(n.type))), element("span", { className: "badge" }, isolated(badge))),
    n.service && element("button", { className: "link", onclick: () => actions.narrow(n.service) }, isolated(n.service)),
    !hasLevel(n) && n.value !== undefined && element("p", { className: "value" }, isolated(valueText(n).slice(0, 600))),
    gist(n) !== "" && element("p", { className: "meta gist" }, isolated(gist(n).slice(0, 300))),
    bar && hasLevel(n) && levelBar(n.value),
    more,
    receipt && element("button", { className: "receipt", onclick: () => download(`receipt-${n.offset}.jsonl`, `${receipt}\n`) }, "Download receipt"),
  );
}
