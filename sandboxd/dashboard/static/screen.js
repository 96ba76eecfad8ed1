// Sets up xterm.js in screen.html. The console's terminal.js drives it through `window.terminal`.
const terminal = new Terminal({
  fontFamily: 'ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  scrollback: 5000,
  minimumContrastRatio: 4.5,
  theme: { background: "#151917", foreground: "#d9e0dc" },
  linkHandler: { activate() {} }, // a link that a program prints stays text
});
const fitter = new FitAddon.FitAddon();
const box = document.querySelector("main");

terminal.loadAddon(fitter);
terminal.open(box);
// The shell gets Tab, so Shift+Tab is left to the browser. Otherwise a keyboard could not leave the terminal.
terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
fitter.fit();
new ResizeObserver(() => fitter.fit()).observe(box);
window.terminal = terminal;
