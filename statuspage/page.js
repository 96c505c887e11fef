// Swapping the content keeps the scroll position, and survives a restart of the program.
async function refresh() {
  const stale = document.getElementById("stale");
  try {
    if (!document.hidden && getSelection().isCollapsed) {
      const url = location.origin + location.pathname + location.search;
      const reply = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(10000) });
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      document.querySelector("main").replaceChildren(...fresh.querySelector("#stale + main").childNodes);
      stale.hidden = true;
    }
  } catch {
    stale.hidden = false;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
