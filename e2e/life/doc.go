// Package life is the test of a host's life. A seeded generator picks what happens to a host next, while
// allowed and denied packets flow between real IP stacks. A small model of what the admin meant judges
// the wire, and all that fwctl says. It shares no code with the product.
//
// OVSFW_SEED and OVSFW_STEPS choose the run. OVSFW_EVENTS is a pattern of the events that may happen.
package life
