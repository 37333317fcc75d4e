"""The judges that ship with jevact, found through the `jevact.engines` entry points."""
