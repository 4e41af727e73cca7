/** Components that show a state: loading, empty, an error, a warning or a status badge. */
import type { ComponentChildren, JSX } from "preact";
import type { ErrorInfo } from "../../src/core/errors.js";
import type { RunInfo } from "../../src/engine/run/info.js";
import type { Query } from "../api.js";
import { truncate } from "../format.js";
import { Icon, type IconName } from "./icon.js";

const LONGEST_MESSAGE = 20_000;

interface LoadedProps<Data> {
  readonly query: Query<Data>;
  readonly what: string;
  readonly children: (data: Data) => ComponentChildren;
}

export function Loaded<Data>({ query, what, children }: LoadedProps<Data>): JSX.Element {
  const { data, error, refresh } = query;
  // An old "there are none" beside an error would look like the current answer.
  const isShown = data !== undefined && !(error && isEmpty(data));
  return (
    <>
      {error && (
        <Problem title={`Could not ${isShown ? "refresh" : "load"} ${what}`} error={error}>
          {isShown && <span>What follows may be out of date.</span>}
          <button type="button" class="button" onClick={refresh}>
            Try again
          </button>
        </Problem>
      )}
      {isShown && children(data)}
      {!isShown && !error && <Loading>Loading {what}…</Loading>}
    </>
  );
}

function isEmpty(data: unknown): boolean {
  const list = (data as { items?: unknown }).items ?? data;
  return Array.isArray(list) && list.length === 0;
}

export function Loading({ children }: { readonly children: ComponentChildren }): JSX.Element {
  return (
    <p class="loading" role="status">
      <Icon name="busy" />
      <span>{children}</span>
    </p>
  );
}

interface Titled {
  readonly title: string;
  readonly children?: ComponentChildren;
}

export function Empty({ title, children }: Titled): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Problem({ title, error, children }: Titled & { readonly error: ErrorInfo }): JSX.Element {
  return (
    <div class={`notice ${error.code === "cancelled" ? "tone-plain" : "tone-bad"}`} role="alert">
      <Icon name="warning" />
      <div>
        <p class="notice-head">
          <strong>{title}</strong>
          <code>{error.code}</code>
          {error.step !== undefined && (
            <span>
              in step <code>{error.step}</code>
            </span>
          )}
        </p>
        <p class="message">{truncate(error.message, LONGEST_MESSAGE)}</p>
        {children && <p class="actions">{children}</p>}
      </div>
    </div>
  );
}

export function Warning({ children }: { readonly children: ComponentChildren }): JSX.Element {
  return (
    <div class="notice tone-warn" role="status">
      <Icon name="warning" />
      <p>{children}</p>
    </div>
  );
}

type Tone = "good" | "bad" | "busy" | "warn" | "plain";

/** The states of runs, steps, queues and models. Each has a label and an icon, so that none relies on colour alone. */
export const STATES = {
  queued: ["Queued", "plain", "waiting"],
  running: ["Running", "busy", "busy"],
  waiting: ["Waiting", "warn", "waiting"],
  answered: ["Answered", "good", "done"],
  closed: ["No longer open", "plain", "stopped"],
  sleeping: ["Sleeping", "busy", "waiting"],
  succeeded: ["Succeeded", "good", "done"],
  failed: ["Failed", "bad", "failed"],
  cancelled: ["Cancelled", "plain", "stopped"],
  pending: ["Not started", "plain", "waiting"],
  skipped: ["Skipped", "plain", "stopped"],
  reused: ["Reused", "good", "checkpoint"],
  stranded: ["No worker", "warn", "warning"],
  served: ["Served", "good", "done"],
  ready: ["Ready", "good", "done"],
  unavailable: ["Unavailable", "bad", "failed"],
  unknown: ["Unknown", "plain", "stopped"],
} as const satisfies Record<string, readonly [label: string, tone: Tone, icon: IconName]>;

export type State = keyof typeof STATES;

export function RunStatus({ run: { status, stranded, openWaits } }: { readonly run: RunInfo }): JSX.Element {
  return <Status state={stranded ? "stranded" : openWaits ? "waiting" : status} />;
}

export function Status({ state }: { readonly state: State }): JSX.Element {
  const [label, tone, icon] = STATES[state];
  return (
    <span class={`status tone-${tone}`}>
      <Icon name={icon} />
      {label}
    </span>
  );
}
