"""General helpers shared by all SkillAuditor packages; not public API."""
