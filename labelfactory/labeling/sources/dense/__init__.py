"""The dense source of candidates: a small head on a frozen backbone's patch tokens, fitted for each job."""
