// One page of ListTasks.
import { type ListTasksRequest, type ListTasksResponse, TaskState } from "@a2a-js/sdk";
import type { TaskSummary } from "../../tasks/record.ts";
import { malformed, STATES } from "./task.ts";

/** `heads` are newest first. */
export function pageOf(
  heads: TaskSummary[],
  request: ListTasksRequest,
): { page: TaskSummary[] } & Omit<ListTasksResponse, "tasks"> {
  const { status, pageSize = 50, pageToken } = request;
  const after = request.statusTimestampAfter ? Date.parse(request.statusTimestampAfter) : -Infinity;
  const [, time, last = ""] = /^(\d+)\.(.+)$/.exec(pageToken) ?? [];
  if (!(pageSize >= 1 && pageSize <= 100)) throw malformed("pageSize must be from 1 to 100.");
  if (Number.isNaN(after)) throw malformed("statusTimestampAfter must be an ISO 8601 time.");
  if (status === TaskState.UNRECOGNIZED) throw malformed("status is not a task state.");
  if (pageToken && !time) throw malformed("pageToken is not one that this device gave.");
  const all = heads.filter(
    ({ updated, state }) => updated >= after && (!status || TaskState[STATES[state]] === status),
  );
  const rest = all.filter(
    ({ updated, id }) => !time || updated < Number(time) || (updated === Number(time) && id.localeCompare(last) > 0),
  );
  const page = rest.slice(0, pageSize);
  const end = rest.length > pageSize ? page.at(-1) : undefined;
  return { page, nextPageToken: end ? `${end.updated}.${end.id}` : "", pageSize, totalSize: all.length };
}
