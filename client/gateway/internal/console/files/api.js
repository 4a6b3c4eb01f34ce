import { byId, recall, remember, say } from "./dom.js";

export const channel = new URLSearchParams(location.search).get("channel") || "pub";

// The gateway speaks at least every five seconds.
const silenceLimit = 12_000;

let token = recall("token", "", "sessionStorage");
let asking = null;

function askForToken() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("token-dialog");
    const form = byId("token-form");
    say("token-note", token ? "That token was not accepted." : "", true);
    dialog.onclose = () => asking && !dialog.open && dialog.showModal();
    form.onsubmit = (event) => {
      event.preventDefault();
      token = form.elements.token.value.trim();
      remember("token", token, "sessionStorage");
      asking = null;
      form.reset();
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// send throws an Error whose kind is the gateway's, or absent if there was no answer.
async function send(path, parameters, { headers, ...options } = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  for (;;) {
    const sent = token;
    const response = await fetch(`v1/${path}?${query}`, {
      ...options,
      headers: { ...headers, ...(sent && { Authorization: `Bearer ${sent}` }) },
    }).catch(() => {
      throw new Error("The gateway does not answer.");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw failure(await response.json().catch(() => ({ message: `The gateway answered ${response.status}.` })));
    if (sent === token) await askForToken();
  }
}

const failure = (problem) => Object.assign(new Error(problem.message), { kind: problem.error });

export const get = async (path, parameters = {}) => (await send(path, parameters)).json();

export const publish = async (notification) =>
  (await send("notifications", { channel }, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(notification) })).json();

// stream calls onEvent with {id, event, data} until it throws. EventSource would not do: it cannot
// send a token, and it hides the heartbeats whose absence shows that a connection has died.
export async function stream(lastId, onEvent) {
  const abort = new AbortController();
  let watchdog;
  const expectMore = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => (asking ? expectMore() : abort.abort()), silenceLimit);
  };
  try {
    expectMore();
    const response = await send("stream", { channel }, { signal: abort.signal, headers: lastId ? { "Last-Event-ID": lastId } : {} });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let text = ""; ; ) {
      expectMore();
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) throw new Error("The connection to the gateway is lost.");
      const blocks = (text + value).split("\n\n");
      text = blocks.pop();
      for (const block of blocks) {
        const { id, event, data } = Object.fromEntries(block.split("\n").map((line) => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)]));
        if (event === "failure") throw failure(JSON.parse(data));
        onEvent({ id, event, data: data && JSON.parse(data) });
      }
    }
  } finally {
    clearTimeout(watchdog);
    abort.abort();
  }
}
