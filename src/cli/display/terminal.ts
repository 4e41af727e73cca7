/**
 * All output goes through here, which escapes control characters. `print` writes data to stdout. `note`, `warn` and
 * `setStatus` write everything else to stderr.
 */
import { createInterface } from "node:readline";
import { isatty } from "node:tty";
import { createLogUpdate } from "log-update";
import picocolors from "picocolors";
import stringWidth from "string-width";
import { messageOf, TensorlaneError } from "../../core/errors.js";
import { hideSecrets } from "../../core/util/secrets.js";

const { stdout, stderr, env } = process;
// Not `isTTY`, which is undefined on a pipe: picocolors would then guess from `CI`.
const interactive = isatty(stderr.fd) && env.TERM !== "dumb";
const statusLine = createLogUpdate(stderr, { showCursor: true });
let showsStatus = false;
/** The output that is held back while a question is on the screen. */
let held: (() => void)[] | undefined;

export const paint = picocolors.createColors(interactive && stderr.hasColors());

const reader = new AbortController();
/** Fires once nothing more can be printed, as after `| head`. */
export const stdoutClosed: AbortSignal = reader.signal;
stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") {
    note(`Cannot write the output: ${error.message}`);
    process.exitCode = 1;
  }
  reader.abort(new TensorlaneError("cancelled", "The output was closed."));
});
stderr.on("error", () => {});

/**
 * Escapes the control characters that a terminal would act on, except the newline. It uses JSON's escapes, so a
 * JSON line keeps its meaning.
 */
function printable(text: string): string {
  return text.replace(
    /(?!\n)[\p{Control}\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Escapes newlines too, so that an untrusted name cannot forge a line of output. */
export function inline(text: string): string {
  return printable(text).replaceAll("\n", "\\n");
}

export function clip(text: string, length: number): string {
  const characters = Array.from(inline(text.slice(0, 2 * length + 2)));
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : characters.join("");
}

export function print(data: string): void {
  if (held) return void held.push(() => print(data));
  setStatus();
  if (!stdoutClosed.aborted) stdout.write(`${printable(data)}\n`);
}

interface Redirect {
  note(text: string): void;
  error(error: unknown): void;
}

let redirect: Redirect | undefined;

/** Sends notes and errors to a log instead, for when stderr must hold only JSON lines. */
export function redirectNotes(to: Redirect): void {
  redirect = to;
}

export function note(text: string, style: (text: string) => string = String): void {
  if (redirect) return redirect.note(text);
  writeStyled(style(printable(text)));
}

/** Prints a warning on one line, whatever names it quotes. */
export function warn(message: string): void {
  note(inline(message), paint.yellow);
}

/** Writes to stderr without escaping, so the caller must have escaped each part. */
export function writeStyled(line: string): void {
  if (held) return void held.push(() => writeStyled(line));
  setStatus();
  stderr.write(`${line}\n`);
}

/** Shows a status line that the next output replaces. Only a terminal shows it. */
export function setStatus(text?: string): void {
  if (!interactive || held) return;
  if (text !== undefined) statusLine(printable(text));
  else if (showsStatus) statusLine.clear();
  showsStatus = text !== undefined;
}

export function canAsk(): boolean {
  return isatty(0) && isatty(stderr.fd);
}

/**
 * Shows a question, and reads lines until `take` returns no complaint. Resolves with `false` after Ctrl-D or Ctrl-C, or
 * once `signal` fires. Only one question may be open at a time.
 */
export async function ask(
  question: string,
  prompt: string,
  signal: AbortSignal,
  take: (line: string) => Promise<string | undefined>,
): Promise<boolean> {
  if (signal.aborted) return false;
  note(question);
  held = [];
  const lines = createInterface({ input: process.stdin, output: stderr, prompt, signal });
  // A terminal in raw mode sends no signal.
  lines.on("SIGINT", () => process.emit("SIGINT"));
  let isTaking = false;
  lines.on("close", () => {
    if (!isTaking) stderr.write("\n");
  });
  try {
    lines.prompt();
    for await (const line of lines) {
      isTaking = true;
      const complaint = await take(line);
      if (complaint === undefined) return true;
      if (signal.aborted) break;
      stderr.write(`${paint.red(inline(complaint))}\n`);
      isTaking = false;
      lines.prompt();
    }
    return false;
  } finally {
    lines.close();
    releaseOutput();
  }
}

function releaseOutput(): void {
  const writes = held ?? [];
  held = undefined;
  for (const write of writes) write();
}

export function reportError(error: unknown): void {
  if (redirect) return redirect.error(error);
  const unexpected = error instanceof Error && !(error instanceof TensorlaneError);
  note(`error: ${hideSecrets((unexpected && error.stack) || messageOf(error))}`, paint.red);
}

export async function flush(): Promise<void> {
  releaseOutput();
  setStatus();
  await Promise.all([stdout, stderr].map((stream) => new Promise((done) => stream.write("", done))));
}

/** A line for each row, with no borders and no wrapping, so that an id can be copied or piped. */
export function drawColumns(rows: readonly (readonly string[])[]): string[] {
  const cells = rows.map((row) => row.map(inline).map((text) => ({ text, width: stringWidth(text) })));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.width ?? 0), 0),
  );
  return cells.map((row) =>
    row
      .map(({ text, width }, column) => text + " ".repeat((widths[column] ?? width) - width))
      .join("  ")
      .trimEnd(),
  );
}
