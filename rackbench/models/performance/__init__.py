"""What the job did: stages, the knee and throttling."""
