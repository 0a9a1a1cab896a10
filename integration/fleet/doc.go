// Package fleet tests resiliencefleet against servers that it starts, kills and
// freezes, with members that are processes, some of the last release, and together with keyed, the
// settings file and the debug page.
package fleet
