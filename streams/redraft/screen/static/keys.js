// Tells a command from typing. A letter is a command only where no value starts with one, and only if it comes alone.
const ALONE_MS = 400;
const MOVES = ["arrowup", "arrowdown", "pageup", "pagedown"];

// `formOf` gives the open document's form, if there is one. `commands` has a function for each key, and `undo` for Ctrl+Z.
export function listen(formOf, commands) {
  // A letter that may yet turn out to be the start of a word.
  let waiting = null, typedAt = 0;

  function take() {
    const taken = waiting;
    clearTimeout(taken?.timer);
    waiting = null;
    return taken?.form === formOf() ? taken?.letter : undefined;
  }

  const run = (letter) => letter && commands[letter.toLowerCase()]();

  function onLetter(event, form) {
    const first = take(), key = event.key.toLowerCase();
    if (!form) return key === "z" && !event.repeat && commands.z();
    if (first || form.takesLetters || event.shiftKey || !commands[key]) return form.startTyping(first);
    event.preventDefault();
    if (event.repeat) return;
    if (key === "e") return commands.e();
    waiting = { letter: event.key, form, timer: setTimeout(() => run(take()), ALONE_MS) };
  }

  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase() ?? "", form = formOf(), { target } = event;
    if (event.isComposing || document.querySelector("dialog[open]")) return;
    if ((event.ctrlKey || event.metaKey) && ["z", "y"].includes(key)) {
      event.preventDefault();
      take();
      return key === "y" || event.shiftKey ? form?.undo({ isRedo: true }) : commands.undo(event.repeat);
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("a, button, summary") && ["enter", " "].includes(key)) return event.repeat && event.preventDefault();
    if (key.length === 1) return onLetter(event, form);
    if (key === "escape") return take(), form?.escape();
    if (key !== "enter" && !MOVES.includes(key)) return;
    if ((key === "enter" && event.shiftKey) || (form?.isInLines && !key.startsWith("page"))) return;
    event.preventDefault();
    // Only X is meant to be followed by Enter at once. Another letter was a short word.
    const first = take();
    if (key === "enter" && first && first.toLowerCase() !== "x") form.startTyping(first);
    else run(first);
    if (key === "enter" && form?.isTyping) {
      typedAt = form.active?.spec.kind === "text" ? Date.now() : 0;
      form.endTyping();
      return form.focus();
    }
    // Two at once, after some words, are a new paragraph.
    if (key === "enter" && Date.now() - typedAt < ALONE_MS) return (typedAt = Date.now()), commands.paragraph();
    // A key that is held down must not decide document after document.
    if (key !== "enter" || !event.repeat) commands[key]();
  });
  addEventListener("pointerdown", take);
}
