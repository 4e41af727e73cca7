/** The page that starts a run from a form, and shows its results as they arrive. */
import type { JSX } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { type ErrorInfo, toTensorlaneError } from "../../src/core/errors.js";
import { duration } from "../../src/observe/labels.js";
import { type PipelineInfo, useApi, useQuery } from "../api.js";
import { SchemaForm } from "../form/form.js";
import { formatCount } from "../format.js";
import { href } from "../route.js";
import type { StepEvent } from "../run/log.js";
import { RunGraph } from "../run/run-graph.js";
import { RunWaits } from "../run/run-waits.js";
import { useRun } from "../run/use-run.js";
import { Icon } from "../ui/icon.js";
import { Json } from "../ui/json.js";
import { Card, Page } from "../ui/page.js";
import { Empty, Loaded, Loading, Problem, RunStatus, Warning } from "../ui/states.js";
import { NoPipelines } from "./pipelines.js";
import { marksIn, Photo } from "./try-photo.js";

/** With neither `id` nor `error`, it is being sent. */
interface Submission {
  readonly file?: File;
  readonly id?: string;
  readonly error?: ErrorInfo;
}

export function TryPage({ name }: { readonly name: string | undefined }): JSX.Element {
  const pipelines = useQuery("pipelines", useApi().pipelines);
  return (
    <Page title="Try a pipeline" lead="Starts a real run, and shows its results as they arrive.">
      <Loaded query={pipelines} what="the pipelines">
        {(list) => {
          const chosen = list.find((pipeline) => pipeline.name === (name ?? pipeline.name));
          if (list.length === 0) return <NoPipelines />;
          return (
            <>
              <nav class="tabs" aria-label="Pipelines">
                {list.map((pipeline) => (
                  <a
                    key={pipeline.name}
                    href={href(`try/${pipeline.name}`)}
                    aria-current={pipeline === chosen ? "page" : undefined}
                  >
                    {pipeline.name}
                  </a>
                ))}
              </nav>
              {chosen ? (
                <Playground key={chosen.name} pipeline={chosen} />
              ) : (
                <Empty title={`There is no pipeline "${name}"`} />
              )}
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}

function Playground({ pipeline }: { readonly pipeline: PipelineInfo }): JSX.Element {
  const api = useApi();
  const [submission, setSubmission] = useState<Submission>();
  const latest = useRef(0);
  const start = async (input: unknown, files: readonly File[]): Promise<void> => {
    const own = ++latest.current;
    // With several, nothing says which one a box belongs to.
    const file = files.length === 1 ? files[0] : undefined;
    setSubmission({ file });
    const outcome = await api.submit(pipeline.name, input as never).then(
      ({ id }) => ({ id }),
      (thrown: unknown) => ({ error: toTensorlaneError(thrown, "internal") }),
    );
    if (own === latest.current) setSubmission({ file, ...outcome });
  };
  return (
    <div class="columns narrow-first">
      <Card title="Input">
        {!pipeline.served && <Warning>No worker serves this pipeline, so a run will wait for one.</Warning>}
        <SchemaForm
          schema={pipeline.input}
          purpose="input"
          onSubmit={(input, files) => void start(input, files)}
        >
          <button type="submit" class="button primary">
            <Icon name="try" />
            Run
          </button>
        </SchemaForm>
        {submission?.error && <Problem title="The run was not started" error={submission.error} />}
      </Card>
      <div class="stack">
        {submission?.id ? (
          <Result key={submission.id} id={submission.id} file={submission.file} />
        ) : (
          <Card title="Result">
            {submission && !submission.error ? (
              <Loading>Sending the input…</Loading>
            ) : (
              <Empty title="Nothing has run yet">Boxes, text and the output appear here, step by step.</Empty>
            )}
          </Card>
        )}
      </div>
    </div>
  );
}

export function Result({ id, file }: { readonly id: string; readonly file: File | undefined }): JSX.Element {
  const run = useRun(id);
  const { stepEvents, log } = run;
  const info = run.info.data;
  const output = info?.output;
  const marks = useMemo(() => {
    const final = marksIn([output]);
    return final.length > 0 ? final : marksIn(stepEvents.map((event) => "value" in event && event.value));
  }, [output, stepEvents]);
  const texts = streamedTexts(stepEvents);
  const followError = run.info.error ?? run.logError;
  const summary = [
    marks.length > 0 && formatCount(marks.length, "box", "boxes"),
    info?.endedAt !== undefined && duration(info.endedAt - info.createdAt),
  ];
  const actions = (
    <>
      <span class="actions" role="status">
        <span class="muted">{summary.filter(Boolean).join(" · ")}</span>
        {info && <RunStatus run={info} />}
      </span>
      <a class="button" href={href(`runs/${id}`)}>
        Open the run
      </a>
    </>
  );
  return (
    <>
      <RunWaits run={run} />
      <Card title="Result" actions={actions}>
        {info?.error && (
          <Problem
            title={info.status === "failed" ? "The run failed" : "The run was cancelled"}
            error={info.error}
          />
        )}
        {followError && <Problem title="Could not follow the run" error={followError} />}
        {info?.waitingFor && <Warning>{info.waitingFor}</Warning>}
        {log.isPartial && <Warning>The run has more partial results than are shown here.</Warning>}
        {file && <Photo file={file} marks={marks} output={output} />}
        {texts.map(([source, text]) => (
          <div key={source} class="streamed" role="log" aria-label={`Text from ${source}`}>
            <small>{source}</small>
            <p>{text}</p>
          </div>
        ))}
        {info?.endedAt === undefined && !followError && marks.length + texts.length === 0 && (
          <Loading>Waiting for results…</Loading>
        )}
        {output !== undefined && <Json value={output} label="Output" />}
      </Card>
      <Card title="Steps">
        <RunGraph run={run} />
      </Card>
    </>
  );
}

/** The partial results that are strings, joined for each step and item. */
function streamedTexts(events: readonly StepEvent[]): [source: string, text: string][] {
  const texts = new Map<string, string>();
  for (const event of events) {
    if (event.type !== "step.partial" || typeof event.value !== "string") continue;
    const source = event.index ? `${event.step}[${event.index.join(", ")}]` : event.step;
    texts.set(source, (texts.get(source) ?? "") + event.value);
  }
  return [...texts];
}
