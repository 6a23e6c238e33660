// Runs before viser's own scripts.

// viser takes a server or a recording from the address, and either may run scripts as this page.
history.replaceState(null, "", location.pathname);

// Inside another site's frame, clicks could be steered onto Save.
if (top !== self) location.replace("about:blank");

// On a phone viser's panel is a sheet that opens over the subject, and no setting folds it.
if (innerWidth < 600) {
  new MutationObserver((_, observer) => {
    const handle = document.querySelector('[style*="cursor: pointer"][style*=" height: 3.5em"]');
    if (!handle) return;
    observer.disconnect();
    handle.click();
  }).observe(document, { childList: true, subtree: true });
}

{
  const STOPPED = "The server has stopped, so this page no longer responds.";
  const banner = document.createElement("div");
  banner.role = "status";
  banner.style.cssText = `position: fixed; inset: 0 0 auto; z-index: 10000; padding: 0.8em 1em;
    background: #ffe9a8; color: black; font: 16px system-ui, sans-serif; overflow-wrap: anywhere`;
  let news = "", alive = true;

  function show() {
    banner.textContent = `${news} ${alive ? "" : STOPPED}`.trim();
    banner.textContent ? document.body.append(banner) : banner.remove();
  }

  window.splatwiseSays = (text) => {
    news = text;
    show();
  };

  setInterval(async () => {
    const answers = await fetch("alive", { cache: "no-store" }).then((reply) => reply.ok, () => false);
    if (answers && !alive) location.reload(); // another run now has this port
    alive = answers;
    show();
  }, 1500);
}
