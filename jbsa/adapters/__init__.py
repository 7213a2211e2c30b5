"""jbsa behind the interfaces of other libraries. Import each adapter by itself; each needs its extra."""
