const CONFIRMATION_MS = 2000;

/** Makes the button of each snippet copy its text. */
export function enableCopying() {
  for (const snippet of document.querySelectorAll(".snippet")) {
    const button = snippet.querySelector("button");
    const text = snippet.querySelector("pre");
    if (!button || !text) continue;
    button.ariaLive = "polite";
    button.onclick = async () => {
      try {
        await navigator.clipboard.writeText(text.textContent);
        button.textContent = "Copied";
      } catch {
        // A page that is served over plain HTTP has no clipboard.
        getSelection()?.selectAllChildren(text);
        button.textContent = "Selected";
      }
      setTimeout(() => button.replaceChildren("Copy"), CONFIRMATION_MS);
    };
  }
}
