"""What the interlocks watch: each limit, and whether a reading can be believed."""
