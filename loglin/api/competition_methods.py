class CompetitionMethods:
    pass
