// The button beside each piece of text that is there to be copied.

document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  for (const button of document.querySelectorAll(".command button")) button.textContent = "Copy";
  const text = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch { // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(text);
    target.textContent = "Press Ctrl+C";
  }
});
