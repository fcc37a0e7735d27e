"""`ctx.authorize`: credentials that a task asks for, and that come out of band."""
