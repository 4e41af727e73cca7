import { useEffect, useState } from "preact/hooks";

/** The time, read again at each `interval` while it `isTicking`. */
export function useClock(isTicking: boolean, interval: number): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => setNow(Date.now()), interval) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return now;
}
