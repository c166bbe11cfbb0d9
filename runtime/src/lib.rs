//! Runs array programs where they are cheapest, on the CPU or a GPU, and says why.
