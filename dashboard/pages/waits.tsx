/** The open waits of all runs. */
import type { JSX } from "preact";
import { useApi, useQuery } from "../api.js";
import { href } from "../route.js";
import { Page } from "../ui/page.js";
import { Filters, Pager } from "../ui/paged.js";
import { Empty, Loaded } from "../ui/states.js";
import { loadWaits, pauseAfterWaits } from "../waits/load.js";
import { WaitList } from "../waits/wait-list.js";

/** `query` has the parameters of `GET /v1/waits`. */
export function WaitsPage({ query }: { readonly query: URLSearchParams }): JSX.Element {
  const api = useApi();
  const page = useQuery(String(query), (signal) => loadWaits(api, query, signal), pauseAfterWaits);
  const { data } = page;
  return (
    <Page title="Waits" lead="Questions that runs are waiting to have answered, newest run first.">
      <Filters section="waits" query={query} />
      {data === undefined ? (
        <Loaded query={page} what="the waits">
          {() => null}
        </Loaded>
      ) : (
        <WaitList
          key={String(query)}
          query={{ ...page, data }}
          footer={({ waits, next }) => (
            <>
              {waits.length === 0 && (
                <div class="card">
                  <NoWaits isFiltered={query.size > 0} next={next} />
                </div>
              )}
              <Pager section="waits" query={query} next={next} />
            </>
          )}
        />
      )}
    </Page>
  );
}

function NoWaits({
  isFiltered,
  next,
}: {
  readonly isFiltered: boolean;
  readonly next?: string;
}): JSX.Element {
  if (next) return <Empty title="No match so far">There are older runs to search.</Empty>;
  return isFiltered ? (
    <Empty title="No open waits match">
      <a href={href("waits")}>See all waits</a>
    </Empty>
  ) : (
    <Empty title="No open waits">
      A run appears here when it reaches a <code>p.wait</code>.
    </Empty>
  );
}
