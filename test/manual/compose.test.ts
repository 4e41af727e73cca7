import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { expect, it, vi } from "vitest";
import { parse } from "yaml";
import { createProgram } from "../../src/cli/program.js";
import { root } from "../support/cli.js";

const read = (path: string) => readFileSync(join(root, path), "utf8");
const { services } = parse(read("examples/deploy/compose.yaml"), { merge: true });
const built = Object.values(services).filter(({ build }) => build);

/** Parses a command line, and runs nothing. */
function accepts(args: string[]) {
  const action = vi.fn();
  const disarm = (command: Command) => {
    command.exitOverride().configureOutput({ writeErr() {} });
    if (command.commands.length === 0) command.action(action);
    for (const child of command.commands) disarm(child);
    return command;
  };
  disarm(createProgram()).parse(args, { from: "user" });
  expect(action).toHaveBeenCalledOnce();
}

it("gives the command line only commands and flags that it takes", () => {
  expect(built).toHaveLength(2);
  for (const { command } of built) accepts(command);
  accepts(JSON.parse(/^CMD (.*)/m.exec(read("examples/deploy/Dockerfile"))[1]));
  expect(() => accepts(["worker", "--replicas", "2"])).toThrow("unknown option");
  expect(() => accepts(["worker", "--processes", "all"])).toThrow("is invalid");
});

it("sets only variables that the manual has", () => {
  const names: string[] = built.flatMap(({ environment }) => Object.keys(environment));
  expect(names.filter((name) => !read("docs/cli.md").includes(`\`${name}\``))).toEqual([]);
});

it("publishes ports only on loopback", () => {
  const ports = Object.values(services).flatMap(({ ports = [] }) => ports);
  expect(ports).not.toEqual([]);
  expect(ports.filter((port) => !port.startsWith("127.0.0.1:"))).toEqual([]);
});

it("starts Redis with the settings that keep runs", () => {
  const command = services.redis.command.join(" ");
  for (const setting of ["--appendonly yes", "--maxmemory ", "--maxmemory-policy noeviction"]) {
    expect(command).toContain(setting);
  }
});
