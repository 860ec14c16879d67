"""Review in the FiftyOne App. Import a module that imports FiftyOne only after `launching.require_database`."""
