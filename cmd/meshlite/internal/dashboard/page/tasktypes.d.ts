// What the dashboard's API sends about tasks.

interface Task {
  id: string; address: string; caller: string; status: string; durable?: boolean; message?: string;
  created: string; updated: string; isError?: boolean;
}

interface TaskPage { tasks: Task[]; kept: Task[]; counts: Record<string, number>; total: number; page: number; first: number }

interface Step { number: number; kind: string; name?: string; started: string; ended?: string; error?: string; task?: string }

interface TaskView {
  task: Task; reply?: Outcome; questions?: Record<string, Question>; steps?: Step[]; omittedSteps?: number; stepsError?: string;
}
