/** One wait: where it is, what it shows, and the form that answers it. */
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type ErrorInfo, toTensorlaneError } from "../../src/core/errors.js";
import type { OpenWait } from "../../src/engine/run/waits.js";
import { indexLabel } from "../../src/observe/labels.js";
import { useApi } from "../api.js";
import { SchemaForm } from "../form/form.js";
import { formatSpan, formatTime, shortId } from "../format.js";
import { href } from "../route.js";
import { useClock } from "../ui/clock.js";
import { Labels } from "../ui/page.js";
import { Problem, Status } from "../ui/states.js";
import { Shown } from "./shown.js";

interface Props {
  readonly wait: OpenWait;
  readonly state: "waiting" | "answered" | "closed";
  readonly onTouch: () => void;
  readonly onAnswer: () => void;
}

export function WaitCard({ wait, state, onTouch, onAnswer }: Props): JSX.Element {
  const api = useApi();
  const { id, runId, pipeline, labels, shown, schema } = wait;
  const step = wait.step + indexLabel(wait.index);
  const [isSending, setSending] = useState(false);
  const [refusal, setRefusal] = useState<ErrorInfo>();
  const send = async (value: unknown): Promise<void> => {
    if (isSending || state !== "waiting") return;
    onTouch();
    setSending(true);
    setRefusal(undefined);
    await api
      .run(runId)
      .answer(id, value)
      .then(onAnswer, (thrown: unknown) => setRefusal(toTensorlaneError(thrown, "internal")));
    setSending(false);
  };
  const question = useMemo(() => <Shown value={shown} name={step} />, [shown]);
  return (
    <section class="card wait" aria-label={`Wait ${step} of run ${shortId(runId)}`} onInput={onTouch}>
      <div class="card-head">
        <h2>{step}</h2>
        <a href={href(`pipelines/${pipeline}`)}>{pipeline}</a>
        <a href={href(`runs/${runId}`)} title={runId}>
          <code>{shortId(runId)}</code>
        </a>
        <Labels labels={labels} />
        <Times wait={wait} isOpen={state === "waiting"} />
      </div>
      <div class="question">
        {shown !== null && <div class="shown">{question}</div>}
        <div class="answer">
          <SchemaForm
            schema={schema}
            purpose="answer"
            isDisabled={state !== "waiting"}
            onSubmit={(value) => void send(value)}
          >
            <div class="actions">
              <button type="submit" class="button primary" aria-disabled={isSending || state !== "waiting"}>
                {isSending ? "Sending…" : "Send answer"}
              </button>
              <span role="status">{state !== "waiting" && <Status state={state} />}</span>
            </div>
            {refusal && <Problem title="The answer was not accepted" error={refusal} />}
          </SchemaForm>
        </div>
      </div>
    </section>
  );
}

function Times({
  wait: { since, until },
  isOpen,
}: Pick<Props, "wait"> & { readonly isOpen: boolean }): JSX.Element {
  const now = useClock(isOpen, 1000);
  return (
    <span class="times muted">
      <span title={formatTime(since)}>Asked {formatSpan(now - since)} ago</span>
      {isOpen && (
        <span title={formatTime(until)}>
          {" "}
          · {now < until ? `${formatSpan(until - now)} left` : "no time left"}
        </span>
      )}
    </span>
  );
}
