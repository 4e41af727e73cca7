/** The list of runs, with its filters. */
import type { JSX } from "preact";
import type { RunInfo } from "../../src/engine/run/info.js";
import { duration } from "../../src/observe/labels.js";
import { type Paged, useApi, useQuery } from "../api.js";
import { formatTime, shortId, truncate } from "../format.js";
import { href } from "../route.js";
import { Labels, Page, Table } from "../ui/page.js";
import { Filters, fillPage, Pager } from "../ui/paged.js";
import { Empty, Loaded, Loading, RunStatus } from "../ui/states.js";

const PAGE_SIZE = { least: 50, most: 50 };

interface Found extends Paged<RunInfo> {
  readonly isSearching?: boolean;
}

/** `query` has the parameters of `GET /v1/runs`. */
export function RunsPage({ query }: { readonly query: URLSearchParams }): JSX.Element {
  const api = useApi();
  const page = useQuery<Found>(String(query), (signal, preview) =>
    fillPage(
      query,
      PAGE_SIZE,
      (part) => api.runs(part, signal),
      (items) => preview({ items, isSearching: true }),
    ),
  );
  return (
    <Page title="Runs" lead="Newest first, for as long as they are retained.">
      <Filters section="runs" query={query} />
      <div class="card">
        <Loaded query={page} what="the runs">
          {({ items, next, isSearching }) => (
            <>
              {items.length > 0 ? (
                <RunTable runs={items} />
              ) : (
                <NoRuns isFiltered={query.size > 0} next={next} />
              )}
              {isSearching && <Loading>Searching older runs…</Loading>}
              <Pager section="runs" query={query} next={next} />
            </>
          )}
        </Loaded>
      </div>
    </Page>
  );
}

function NoRuns({ isFiltered, next }: { readonly isFiltered: boolean; readonly next?: string }): JSX.Element {
  if (next) return <Empty title="No match so far">There are older runs to search.</Empty>;
  return isFiltered ? (
    <Empty title="No runs match">
      <a href={href("runs")}>See all runs</a>
    </Empty>
  ) : (
    <Empty title="No runs yet">
      <a href={href("try")}>Try a pipeline</a> to start one.
    </Empty>
  );
}

function RunTable({ runs }: { readonly runs: readonly RunInfo[] }): JSX.Element {
  const columns = ["Status", "Run", "Pipeline", "Labels", "Problem", "Created", "Duration"];
  return (
    <Table label="Runs" columns={columns} numeric={["Duration"]}>
      {runs.map((run) => {
        const { id, status, pipeline, labels, error, waitingFor, createdAt, endedAt } = run;
        const problem = truncate((status === "failed" ? error?.message : waitingFor) ?? "", 300);
        return (
          <tr key={id}>
            <td>
              <RunStatus run={run} />
            </td>
            <td>
              <a href={href(`runs/${id}`)} title={id}>
                <code>{shortId(id)}</code>
              </a>
            </td>
            <td class="strong">{pipeline}</td>
            <td>
              <Labels labels={labels} />
            </td>
            <td class="fill muted" title={problem}>
              {problem}
            </td>
            <td class="muted">{formatTime(createdAt)}</td>
            <td class="number">{endedAt !== undefined && duration(endedAt - createdAt)}</td>
          </tr>
        );
      })}
    </Table>
  );
}
