//! Finds the cheapest valid placement of a program's regions on devices, and proves it.
