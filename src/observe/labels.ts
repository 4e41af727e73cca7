/** Formats the parts of a profile for tables, traces and the dashboard. */

import type { JobProfile } from "../engine/profile.js";

export function jobLabel({
  stage,
  part,
  index = typeof part === "number" ? [part] : [],
}: JobProfile): string {
  return stage + indexLabel(index) + (typeof part === "string" ? ` (${part})` : "");
}

export function indexLabel(index: readonly number[]): string {
  return index.map((position) => `[${position}]`).join("");
}

/** With `inColumn`, milliseconds always have their tenths, so that the points line up. */
export function duration(ms: number, { inColumn = false } = {}): string {
  if (ms < 999.5) {
    const digits = Math.max(ms, 0).toFixed(inColumn || ms < 10 ? 1 : 0);
    return `${inColumn ? digits : Number(digits)} ms`;
  }
  if (ms < 60_000) return `${Number((ms / 1000).toPrecision(3))} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 48 * 60) return `${Math.floor(minutes / (24 * 60))} d ${Math.floor(minutes / 60) % 24} h`;
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
