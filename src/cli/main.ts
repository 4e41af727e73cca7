#!/usr/bin/env node
/** Whatever this file imports at the top, `--help` waits for. */
import { CommanderError } from "commander";
import { createProgram } from "./program.js";

const program = createProgram().hook("preAction", () => {
  // Only data may reach stdout, whatever a user's step logs.
  globalThis.console = new console.Console(process.stderr);
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError && error.exitCode === 0) process.exit();
  (await import("./ending.js")).fail(error);
}
await (await import("./ending.js")).exit();
