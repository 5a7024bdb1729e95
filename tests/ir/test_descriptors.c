// What the passes take for granted of every primitive's descriptor.
#include "ir/descriptor.h"
#include "tests/ir/support.h"

#define EXPECT_IMPLIES(premise, conclusion)                                                        \
  cr_expect(!(premise) || (conclusion), "%s has %s without %s", d->name, #premise, #conclusion)

Test(descriptors, each_has_the_entries_that_its_others_rely_on) {
  for (Primitive primitive = 0; primitive < PRIM_LIMIT; primitive++) {
    const Descriptor *d = descriptor_of(primitive);
    cr_assert(d->name && d->infer);
    EXPECT_IMPLIES(!d->needs_no_kernel, d->evaluate || d->decompose);
    EXPECT_IMPLIES(d->view, d->slots == 1 && d->moved_inputs == 1);
    EXPECT_IMPLIES(d->invert || d->merge || d->input_order, d->view);
    EXPECT_IMPLIES(d->cut || d->first_state_slot, d->reach);
    EXPECT_IMPLIES(d->elementwise, d->has_expression);
    EXPECT_IMPLIES(d->epilogue, d->product);
    EXPECT_IMPLIES(d->parts, d->needs_no_kernel);
    EXPECT_IMPLIES(d->first_index_slot || (d->has_effect && primitive != PRIM_MEASURE), d->fault);
    EXPECT_IMPLIES(d->merges_repeats, d->slots == 0 || d->slots == d->required);
  }
}

Test(descriptors, a_view_is_undone_by_its_inverse) {
  Builder b = builder_new();
  Value *x = add_input(&b, "x", SHAPE(2, 3, 4));
  Value *const views[] = {build_transpose(&b, x, SHAPE(1, 2, 0)),
                          build_reshape(&b, x, SHAPE(6, 4))};
  const Layout input = layout_row_major(x->shape);
  for (int i = 0; i < COUNT_OF(views); i++) {
    Layout output, again;
    cr_assert(view_apply(views[i]->producer, &input, &output));
    cr_assert(view_unapply(views[i]->producer, &output, &again) && layout_equal(&again, &input));
    cr_assert(shape_equal(build_view_inverse(&b, views[i]->producer, views[i])->shape, x->shape));
  }
  builder_done(&b);
}
