// Buttons that copy a command, a patch or a link.

const SAYS_COPIED_MS = 2000;

/**
 * @param {string} label
 * @param {() => string} text
 * @param {HTMLElement} source where it can be had by hand, as a page served over plain HTTP has no clipboard
 * @returns {HTMLButtonElement}
 */
function copyButton(label, text, source) {
  const made = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text());
      made.textContent = 'Copied';
    } catch {
      getSelection()?.selectAllChildren(source);
      made.textContent = 'Copy it by hand';
    }
    setTimeout(() => (made.textContent = label), SAYS_COPIED_MS);
  });
  made.className = 'copy';
  return made;
}

/** @returns {void} */
function addCopyButtons() {
  for (const block of document.querySelectorAll('pre')) {
    block.after(copyButton('Copy', () => block.textContent ?? '', block));
  }
}
