listing = reading = slicing = popping = branching = looping = None
