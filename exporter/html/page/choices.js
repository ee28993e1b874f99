// The user's choices live in the page's address, so that Back, a reload and a copied address all bring them back.

class Choices {
  // changed is called when the browser has gone to other choices.
  constructor(defaults, changed) {
    this.defaults = defaults;
    this.read();
    addEventListener("popstate", () => {
      this.read();
      changed();
    });
  }

  read() {
    const given = new URLSearchParams(location.hash.slice(1));
    this.now = Object.fromEntries(Object.entries(this.defaults).map(([name, value]) => [name, given.get(name) ?? value]));
    this.typing = false;
  }

  // set makes an entry in the history. A run of keystrokes makes only one.
  set(choices, typing = false) {
    const before = this.address();
    for (const [name, value] of Object.entries(choices)) this.now[name] = String(value);
    if (this.address() === before) return;
    try {
      history[typing && this.typing ? "replaceState" : "pushState"](null, "", this.address());
    } catch {
      // A page in a sandboxed frame has no history of its own.
    }
    this.typing = typing;
  }

  address() {
    return `#${new URLSearchParams(Object.entries(this.now).filter(([name, value]) => value !== this.defaults[name]))}`;
  }
}
