/** The page of one run, with its table of events. */
import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type ErrorInfo, toTensorlaneError } from "../../src/core/errors.js";
import type { RunEvent } from "../../src/engine/events.js";
import type { RunInfo } from "../../src/engine/run/info.js";
import { isFinal } from "../../src/http/client/events.js";
import { duration } from "../../src/observe/labels.js";
import { useApi } from "../api.js";
import { formatCount, formatTime, shortId, truncate } from "../format.js";
import { href } from "../route.js";
import { RECENT_EVENTS } from "../run/log.js";
import { RunGraph } from "../run/run-graph.js";
import { RunWaits } from "../run/run-waits.js";
import { openPauses, type RunView, useRun } from "../run/use-run.js";
import { CriticalPath, Legend, Waterfall } from "../run/waterfall.js";
import { useClock } from "../ui/clock.js";
import { Icon } from "../ui/icon.js";
import { Json } from "../ui/json.js";
import { Card, Facts, Labels, Page, Table } from "../ui/page.js";
import { Empty, Loaded, Loading, Problem, RunStatus, Warning } from "../ui/states.js";

const TICK = 250;

export function RunPage({ id }: { readonly id: string }): JSX.Element {
  const api = useApi();
  const run = useRun(id);
  const info = run.info.data;
  const [failure, setFailure] = useState<{ title: string; error: ErrorInfo }>();
  const attempt = (title: string, action: () => Promise<unknown>) => (): void => {
    setFailure(undefined);
    action().catch((thrown: unknown) => setFailure({ title, error: toTensorlaneError(thrown, "internal") }));
  };
  const cancel = attempt("Could not cancel the run", () => api.run(id).cancel().then(run.info.refresh));
  const retry = attempt("Could not retry the run", async () => {
    location.hash = href(`runs/${(await api.run(id).retry()).id}`);
  });
  const actions = info && (
    <>
      {!isFinal(info.status) && (
        <button type="button" class="button" onClick={cancel}>
          <Icon name="stopped" />
          Cancel
        </button>
      )}
      {(info.error || info.stranded) && (
        <button type="button" class="button primary" onClick={retry}>
          <Icon name="repeat" />
          Retry
        </button>
      )}
    </>
  );
  const title = `${info?.pipeline ?? "Run"} ${shortId(id)}`;
  return (
    <Page parent="Runs" title={title} badge={info && <RunStatus run={info} />} actions={actions}>
      {failure && <Problem {...failure} />}
      <RunWaits run={run} />
      <Loaded query={run.info} what="the run">
        {(loaded) => <Body run={run} info={loaded} />}
      </Loaded>
    </Page>
  );
}

function Body({
  run,
  info,
}: {
  readonly run: RunView;
  readonly info: RunInfo & { output?: unknown };
}): JSX.Element {
  const { error, status, waitingFor } = info;
  const now = useClock(!isFinal(status) && !run.info.error, TICK);
  return (
    <>
      {error && (
        <Problem title={status === "failed" ? "The run failed" : "The run was cancelled"} error={error} />
      )}
      {waitingFor && <Warning>{waitingFor}</Warning>}
      <Details info={info} now={now} />
      <Card title="Graph">
        <RunGraph run={run} />
      </Card>
      <Card title="Waterfall" actions={<Legend />}>
        <Loaded query={run.profile} what="the profile">
          {(profile) => (
            <>
              <Waterfall
                run={info}
                profile={profile}
                executions={run.executions}
                pauses={openPauses(run, now)}
                now={now}
              />
              <CriticalPath profile={profile} />
            </>
          )}
        </Loaded>
      </Card>
      <div class="columns wide-first">
        <Events run={run} since={info.createdAt} />
        {"output" in info && (
          <Card title="Output">
            <Json value={info.output} label="Output" />
          </Card>
        )}
      </div>
    </>
  );
}

function Details({ info, now }: { readonly info: RunInfo; readonly now: number }): JSX.Element {
  const {
    id,
    pipeline,
    fingerprint,
    build,
    priority,
    createdAt,
    endedAt,
    deadline,
    retryOf,
    labels,
    models,
    webhook,
  } = info;
  return (
    <section class="card details" aria-label="Details">
      <Facts
        of={{
          ID: <code>{id}</code>,
          Pipeline: <a href={href(`pipelines/${pipeline}`)}>{pipeline}</a>,
          Plan: <code>{fingerprint}</code>,
          Build: build && <code>{build}</code>,
          Created: formatTime(createdAt),
          Duration: duration((endedAt ?? now) - createdAt),
          Deadline: endedAt === undefined && formatTime(deadline),
          Priority: priority,
          "Retry of": retryOf && <a href={href(`runs/${retryOf}`)}>{shortId(retryOf)}</a>,
          Models: models.map(({ name, version }) => `${name} v${version}`).join(", "),
          Webhook:
            webhook && [webhook.status, webhook.waitingFor ?? webhook.lastError].filter(Boolean).join(": "),
          Labels: Object.keys(labels).length > 0 && <Labels labels={labels} />,
        }}
      />
    </section>
  );
}

const SHOWN_AT_FIRST = 100;
const LONGEST_DETAIL = 300;

function Events({ run, since }: { readonly run: RunView; readonly since: number }): JSX.Element {
  const { log, logError, info } = run;
  const [limit, setLimit] = useState(SHOWN_AT_FIRST);
  const shown = log.recent().slice(-limit);
  const none =
    info.data?.status === "queued" ? <Empty title="No events yet" /> : <Loading>Loading events…</Loading>;
  return (
    <Card
      title="Events"
      actions={log.count > 0 && <span class="muted">{formatCount(log.count, "event")}</span>}
    >
      {logError && <Problem title="Could not follow the events" error={logError} />}
      {shown.length === 0 ? (
        !logError && none
      ) : (
        <div class="events">
          <Table label="Events" columns={["#", "After", "Event", "Step", "Detail"]} numeric={["#", "After"]}>
            {shown.map((event) => (
              <EventRow key={event.seq} event={event} since={since} isSuperseded={log.isSuperseded(event)} />
            ))}
          </Table>
        </div>
      )}
      {log.count > shown.length && (
        <p class="card-foot">
          These are the last {shown.length.toLocaleString()}.
          {limit < RECENT_EVENTS ? (
            <button type="button" class="button" onClick={() => setLimit(RECENT_EVENTS)}>
              Show earlier events
            </button>
          ) : (
            <span>
              <code>tensorlane runs watch</code> prints them all.
            </span>
          )}
        </p>
      )}
    </Card>
  );
}

interface RowProps {
  readonly event: RunEvent;
  readonly since: number;
  readonly isSuperseded: boolean;
}

function EventRow({ event, since, isSuperseded }: RowProps): JSX.Element {
  const place = "step" in event ? event.step : "stage" in event ? event.stage : "";
  return (
    <tr class={isSuperseded ? "void" : undefined}>
      <td class="number muted">{event.seq}</td>
      <td class="number muted">{duration(event.time - since)}</td>
      <td>
        <span class={`event-type ${event.type.split(".")[1]}`}>{event.type}</span>
        {isSuperseded && <small> voided</small>}
      </td>
      <td>
        {place}
        {"index" in event && event.index && `[${event.index.join(", ")}]`}
      </td>
      <td class="detail">{truncate(detailOf(event), LONGEST_DETAIL)}</td>
    </tr>
  );
}

function detailOf(event: RunEvent): string {
  if ("error" in event && event.error) return `${event.error.code}: ${event.error.message}`;
  if (event.type === "step.waiting") return `until ${formatTime(event.until)}`;
  if ("reason" in event) return event.reason;
  if ("value" in event) return JSON.stringify(event.value);
  if (event.type === "log.truncated") return "The log is full, so later events have no values.";
  if (event.type === "stage.retried") return `attempt ${event.attempt}`;
  return "durationMs" in event ? duration(event.durationMs) : "";
}
