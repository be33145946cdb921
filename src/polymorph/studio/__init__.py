"""The studio: a thin layer over `apps/`, in the browser."""
