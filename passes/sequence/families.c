// Finds the axes that follow each other, as the sets of a union-find over every axis of every root.
// A summed axis counts as one of the task's first output.
#include "passes/sequence/describe.h"

static int *entry(const Sequence *s, int member) {
  return &s->roots.items[member / CUT_AXES].families[member % CUT_AXES];
}

static int find(const Sequence *s, int member) {
  while (*entry(s, member) != member) {
    *entry(s, member) = *entry(s, *entry(s, member));
    member = *entry(s, member);
  }
  return member;
}

static void unite(const Sequence *s, int member, int root, int axis) {
  if (root == NO_ROOT || axis < 0) return;
  const int family = find(s, root * CUT_AXES + axis);
  *entry(s, find(s, member)) = family;
}

static void unite_along(const Sequence *s, const Task *task, int axis) {
  const int member = task->first_root * CUT_AXES + axis;
  for (int slot = 0; slot < task->node->inputs.count; slot++)
    unite(s, member, task->links[axis][slot].root, task->links[axis][slot].axis);
  for (int i = 1; i < task->node->outputs.count; i++)
    unite(s, member, task->first_root + i, node_output_axis(task->node, axis, i));
}

void find_families(Sequence *s) {
  const int members = s->roots.count * CUT_AXES;
  for (int member = 0; member < members; member++) *entry(s, member) = member;
  for (int index = 0; index < s->tasks.count; index++)
    for (int axis = 0; axis < CUT_AXES; axis++)
      if (s->tasks.items[index].links[axis]) unite_along(s, &s->tasks.items[index], axis);
  for (int member = 0; member < members; member++) *entry(s, member) = find(s, member);
}
